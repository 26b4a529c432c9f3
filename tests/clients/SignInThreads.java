import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.Provider;
import java.security.PublicKey;
import java.security.Security;
import java.security.Signature;
import java.security.spec.MGF1ParameterSpec;
import java.security.spec.PSSParameterSpec;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/**
 * Signs with one token key in many threads. Java's own RSA verifies every signature, and each thread's last
 * is left in OUTPUT as THREAD.txt and THREAD.sig.
 *
 * Arguments: PROVIDER_CONFIG PIN ALIAS ALGORITHM THREADS SIGNATURES_EACH OUTPUT
 */
public final class SignInThreads
{
    private final Provider token;
    private final PrivateKey privateKey;
    private final PublicKey publicKey;
    private final String algorithm;

    private SignInThreads(String config, String pin, String alias, String algorithm) throws Exception
    {
        token = Security.getProvider("SunPKCS11").configure(config);
        KeyStore store = KeyStore.getInstance("PKCS11", token);
        store.load(null, pin.toCharArray());
        privateKey = (PrivateKey)store.getKey(alias, null);
        publicKey = store.getCertificate(alias).getPublicKey();
        this.algorithm = algorithm;
    }

    private Signature signatureFrom(Provider provider) throws GeneralSecurityException
    {
        Signature signature = Signature.getInstance(algorithm, provider);
        if (algorithm.equals("RSASSA-PSS"))
            signature.setParameter(new PSSParameterSpec("SHA-256", "MGF1", MGF1ParameterSpec.SHA256, 32, 1));
        return signature;
    }

    private Void work(int thread, int count, Path output) throws Exception
    {
        Signature signer = signatureFrom(token);
        Signature verifier = signatureFrom(Security.getProvider("SunRsaSign"));
        for (int i = 1; i <= count; i++) {
            byte[] message = ("message " + i + " of thread " + thread).getBytes(StandardCharsets.UTF_8);
            signer.initSign(privateKey);
            signer.update(message);
            byte[] signature = signer.sign();
            verifier.initVerify(publicKey);
            verifier.update(message);
            if (!verifier.verify(signature))
                throw new GeneralSecurityException("signature " + i + " of thread " + thread + " is wrong");
            if (i == count) {
                Files.write(output.resolve(thread + ".txt"), message);
                Files.write(output.resolve(thread + ".sig"), signature);
            }
        }
        return null;
    }

    public static void main(String[] arguments) throws Exception
    {
        SignInThreads client = new SignInThreads(arguments[0], arguments[1], arguments[2], arguments[3]);
        int threads = Integer.parseInt(arguments[4]);
        int count = Integer.parseInt(arguments[5]);
        List<Callable<Void>> jobs = new ArrayList<>();
        for (int i = 0; i < threads; i++) {
            int thread = i;
            jobs.add(() -> client.work(thread, count, Path.of(arguments[6])));
        }
        ExecutorService pool = Executors.newFixedThreadPool(threads);
        try {
            for (Future<Void> result : pool.invokeAll(jobs))
                result.get();
        } finally {
            pool.shutdown();
        }
    }
}
